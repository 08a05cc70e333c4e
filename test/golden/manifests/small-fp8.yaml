apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: org-model-ae591107
  namespace: paddock
  labels:
    app.kubernetes.io/managed-by: paddock
    paddock/installation: default
    paddock/service: org-model-ae591107
    networking.kserve.io/visibility: cluster-local
  annotations:
    serving.kserve.io/deploymentMode: Standard
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 1
    deploymentStrategy:
      type: Recreate
    serviceAccountName: paddock-weights
    enableServiceLinks: false
    terminationGracePeriodSeconds: 630
    tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
    initContainers:
      - name: storage-initializer
        image: kserve/storage-initializer:v0.20.0
        args:
          - s3://paddock-weights/f2fa8b99e7ee692deb47f156bae172e9/
          - /mnt/models
        envFrom:
          - secretRef:
              name: paddock-store
              optional: true
        env:
          - name: S3_MAX_FILE_CONCURRENCY
            value: "4"
        resources:
          requests:
            cpu: "2"
            memory: 10Gi
          limits:
            cpu: "16"
            memory: 15Gi
        volumeMounts:
          - name: weights
            mountPath: /mnt/models
    containers:
      - name: kserve-container
        image: vllm/vllm-openai:v0.32.0
        command:
          - vllm
          - serve
        args:
          - /mnt/models
          - --host=0.0.0.0
          - --port=8080
          - --served-model-name=org-model-ae591107
          - --tensor-parallel-size=1
          - --max-model-len=32768
          - --generation-config=vllm
          - --shutdown-timeout=600
        env:
          - name: STORAGE_URI
            value: s3://paddock-weights/f2fa8b99e7ee692deb47f156bae172e9/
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
            cpu: "2"
            memory: 10Gi
            ephemeral-storage: 11Gi
            nvidia.com/gpu: "1"
          limits:
            cpu: "16"
            memory: 15Gi
            nvidia.com/gpu: "1"
        startupProbe:
          httpGet:
            path: /health
            port: 8080
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 91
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
          sizeLimit: 2Gi
      - name: weights
        emptyDir: {}
