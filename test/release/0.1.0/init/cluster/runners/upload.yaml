# Values for actions-runner-controller: the runners that quantize and upload.
#   helm install paddock-upload --namespace paddock-runners --values cluster/runners/upload.yaml \
#     oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set
githubConfigUrl: https://github.com/YOUR_TEAM/YOUR_REPOSITORY
# A Secret in that namespace, with the keys of a GitHub App.
githubConfigSecret: paddock-github-app
# Where the URL names an organization, allow this group only sync.yml and submit.yml of the default branch.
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
