# Values for actions-runner-controller: the runners that quantize and upload.
# paddock init prints the Helm command that installs them, and so does paddock doctor while they are missing.
# Keep the chart at the controller's version: the controller deletes a scale set of another minor version.
githubConfigUrl: https://github.com/YOUR_TEAM/YOUR_REPOSITORY
# A Secret in that namespace, with the keys of a GitHub App or a github_token. paddock init creates it.
githubConfigSecret: paddock-github-app
# On GitHub Enterprise, restrict an organization's runner group to the default branch's sync.yml and submit.yml.
# runnerGroup: paddock
runnerScaleSetName: paddock-upload
minRunners: 0
maxRunners: 16
template:
  spec:
    automountServiceAccountToken: false
    containers:
      - name: runner
        image: ghcr.io/actions/actions-runner:latest
        command: [/home/runner/run.sh]
        resources:
          # An upload uses every core that is free. The request is low, so that it fits a small node.
          requests: { cpu: 1, memory: 2Gi }
          # The native engine needs no GPU and no disk. llm-compressor and auto-round need a GPU,
          # an image with Python 3.11 or later and its venv module, and room for the model.
          # limits: { nvidia.com/gpu: 1 }
