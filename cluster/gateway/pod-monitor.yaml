# Has the Prometheus Operator scrape the gateway: kubectl apply --filename cluster/gateway/pod-monitor.yaml
# Add the labels that your Prometheus selects monitors by, if any.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: paddock-gateway
  namespace: paddock
spec:
  jobLabel: app.kubernetes.io/component
  selector:
    matchLabels:
      app.kubernetes.io/component: paddock-gateway
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      authorization:
        credentials:
          name: paddock-gateway
          key: PADDOCK_GATEWAY_TOKEN
