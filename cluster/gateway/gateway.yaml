# Needs cluster/rbac.yaml, and the Secret and ConfigMap of docs/gateway.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-gateway
  namespace: paddock
spec:
  # As in gateway.replicas, in paddock.yaml.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-gateway
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-gateway
    spec:
      automountServiceAccountToken: false
      # The gateway's Service would otherwise set PADDOCK_GATEWAY_* variables.
      enableServiceLinks: false
      # Longer than the sum of the preStop sleep, gateway.receive_timeout_s and gateway.timeout_s.
      terminationGracePeriodSeconds: 680
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: paddock-gateway
      containers:
        - name: gateway
          # Replace this with the image that you pushed.
          image: paddock-gateway:0.1.0
          args: [--config, /etc/paddock/paddock.yaml]
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            # PADDOCK_GATEWAY_TOKEN, PADDOCK_GATEWAY_SECRET, and the store's AWS_* variables.
            - secretRef:
                name: paddock-gateway
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # New requests keep coming until every node knows that this pod is terminating.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: settings
              mountPath: /etc/paddock
              readOnly: true
      volumes:
        - name: settings
          configMap:
            name: paddock-gateway
---
apiVersion: v1
kind: Service
metadata:
  name: paddock-gateway
  namespace: paddock
spec:
  selector:
    app.kubernetes.io/name: paddock-gateway
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paddock-gateway
  namespace: paddock
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-gateway
