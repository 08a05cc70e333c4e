# Values for actions-runner-controller: optional runners that only quantize and upload.
# To use them, set runners.upload in paddock.yaml to paddock-upload.
# Apply cluster/runners/rbac.yaml, and install the controller once for all runners:
#   helm install arc --namespace arc-systems --create-namespace \
#     oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set-controller
# Then install these runners:
#   helm install paddock-upload --namespace paddock-runners --values cluster/runners/upload.yaml \
#     --set githubConfigUrl=https://github.com/YOUR_TEAM/YOUR_REPOSITORY \
#     oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set
githubConfigUrl: https://github.com/YOUR_TEAM/YOUR_REPOSITORY
# A Secret in that namespace, with the keys of a GitHub App or a github_token. paddock init creates it.
githubConfigSecret: paddock-github-app
# On GitHub Enterprise, restrict an organization's runner group to the default branch's sync.yml and submit.yml.
# runnerGroup: paddock
runnerScaleSetName: paddock-upload
minRunners: 0
maxRunners: 8
template:
  spec:
    automountServiceAccountToken: false
    containers:
      - name: runner
        image: ghcr.io/actions/actions-runner:latest
        command: [/home/runner/run.sh]
        resources:
          requests: { cpu: 4, memory: 2Gi }
          # The native engine needs no GPU and no disk. llm-compressor and auto-round need a GPU,
          # an image with Python 3.11 or later and its venv module, and room for the model.
          # limits: { nvidia.com/gpu: 1 }
