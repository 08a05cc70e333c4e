apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: org-model-a1729191
  namespace: models
  labels:
    app.kubernetes.io/managed-by: paddock
    paddock/installation: default
    paddock/service: org-model-a1729191
    networking.kserve.io/visibility: cluster-local
  annotations:
    serving.kserve.io/deploymentMode: Standard
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 2
    deploymentStrategy:
      type: Recreate
    serviceAccountName: paddock-weights
    enableServiceLinks: false
    terminationGracePeriodSeconds: 630
    nodeSelector:
      pool: mi300x
      spot: "no"
    tolerations:
      - key: amd.com/gpu
        operator: Exists
        effect: NoSchedule
    initContainers:
      - name: storage-initializer
        image: kserve/storage-initializer:v0.20.0
        args:
          - s3://team/weights/f2fa8b99e7ee692deb47f156bae172e9/
          - /mnt/models
        envFrom:
          - secretRef:
              name: paddock-store
              optional: true
        env:
          - name: S3_MAX_FILE_CONCURRENCY
            value: "10"
        resources:
          requests:
            cpu: "8"
            memory: 28Gi
          limits:
            cpu: "64"
            memory: 363Gi
        volumeMounts:
          - name: weights
            mountPath: /mnt/models
    containers:
      - name: kserve-container
        image: rocm/vllm:1
        command:
          - vllm
          - serve
        args:
          - /mnt/models
          - --host=0.0.0.0
          - --port=8080
          - --served-model-name=org-model-a1729191
          - --tensor-parallel-size=4
          - --max-model-len=32768
          - --generation-config=vllm
          - --shutdown-timeout=600
          - --enforce-eager
          - --max-num-seqs=64
          - --no-enable-expert-parallel
        env:
          - name: STORAGE_URI
            value: s3://team/weights/f2fa8b99e7ee692deb47f156bae172e9/
          - name: VLLM_MAX_STOP_STRINGS
            value: "64"
          - name: VLLM_NO_USAGE_STATS
            value: "1"
          - name: HF_HUB_OFFLINE
            value: "1"
        ports:
          - containerPort: 8080
            protocol: TCP
        resources:
          requests:
            cpu: "8"
            memory: 28Gi
            ephemeral-storage: 341Gi
            amd.com/gpu: "4"
          limits:
            cpu: "64"
            memory: 363Gi
            amd.com/gpu: "4"
        startupProbe:
          httpGet:
            path: /health
            port: 8080
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 268
        readinessProbe:
          httpGet:
            path: /health
            port: 8080
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        livenessProbe:
          httpGet:
            path: /health
            port: 8080
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 12
        lifecycle:
          preStop:
            exec:
              command:
                - sleep
                - "5"
        volumeMounts:
          - name: shared-memory
            mountPath: /dev/shm
          - name: weights
            mountPath: /mnt/models
    volumes:
      - name: shared-memory
        emptyDir:
          medium: Memory
          sizeLimit: 8Gi
      - name: weights
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: org-model-a1729191-pods
  namespace: models
  labels:
    paddock/installation: default
    paddock/service: org-model-a1729191
spec:
  clusterIP: None
  selector:
    paddock/installation: default
    paddock/service: org-model-a1729191
  ports:
    - name: http
      port: 8080
