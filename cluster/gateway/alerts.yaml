# Alerts for the Prometheus Operator: kubectl apply --filename cluster/gateway/alerts.yaml
# Without the operator, what is under spec is a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: paddock-gateway
  namespace: paddock
spec:
  groups:
    - name: paddock-gateway
      rules:
        - alert: PaddockGatewayDown
          expr: >-
            absent(up{job="paddock-gateway"} == 1)
          for: 2m
          labels: { severity: critical }
          annotations:
            summary: "No replica of the gateway answers."
            runbook: "Run paddock doctor, and read the log of the gateway's pods."
        - alert: PaddockRoutingStale
          expr: >-
            max(paddock_gateway_routing_stale) == 1
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: "The gateway cannot read the routing, so no merge and no revoked key reaches it."
            runbook: "Read the gateway's log, and check the store and the keys in its Secret."
        - alert: PaddockVersionFailing
          expr: >-
            sum by (name, version) (rate(paddock_gateway_model_requests_total{version!="", status=~"50[024]"}[5m]))
            / sum by (name, version) (rate(paddock_gateway_model_requests_total[5m])) > 0.05
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: "{{ $labels.version }} fails over 5% of the requests for {{ $labels.name }}."
            runbook: "Run paddock logs {{ $labels.version }}. If the version is new, revert its pull request."
        - alert: PaddockRequestsRefused
          expr: >-
            sum by (name) (rate(paddock_gateway_model_requests_total{status="503"}[5m]))
            / sum by (name) (rate(paddock_gateway_model_requests_total[5m])) > 0.05
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: "The gateway has no room or no pod for over 5% of the requests for {{ $labels.name }}."
            runbook: "Run paddock status. Unless the model is waking, raise serving.replicas or gateway.replicas."
        - alert: PaddockSlowFirstToken
          expr: >-
            histogram_quantile(0.95, sum by (name, le) (rate(paddock_gateway_first_token_seconds_bucket{name!=""}[5m]))) > 8
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "One stream in 20 of {{ $labels.name }} waits over 8 s for its first token."
            runbook: "Raise serving.replicas, or lower its range's target."
        - alert: PaddockRequestsHeld
          expr: >-
            sum by (name, version) (paddock_gateway_held_requests) > 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "Requests have waited for the first pod of {{ $labels.name }} for 15 minutes."
            runbook: "Run paddock logs {{ $labels.version }}, and check KEDA and the cluster's free GPUs."
        - alert: PaddockKeyAtItsLimit
          expr: >-
            sum by (key) (rate(paddock_gateway_model_requests_total{key!="", status="429"}[5m]))
            / sum by (key) (rate(paddock_gateway_model_requests_total[5m])) > 0.05
          for: 15m
          labels: { severity: info }
          annotations:
            summary: "The key {{ $labels.key }} is over its limit in more than 5% of its requests."
            runbook: "Ask the app's owner. Then raise the key's limits in paddock.yaml, or revoke it."
