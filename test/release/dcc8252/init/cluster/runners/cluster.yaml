# Values for actions-runner-controller: the runners that deploy, stress, score and rank. At first they also upload.
# Apply cluster/runners/rbac.yaml, and install the controller once for all runners:
#   helm install arc --namespace arc-systems --create-namespace \
#     oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set-controller
# Then install these runners:
#   helm install paddock-cluster --namespace paddock-runners --values cluster/runners/cluster.yaml \
#     --set githubConfigUrl=https://github.com/YOUR_TEAM/YOUR_REPOSITORY \
#     oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set
githubConfigUrl: https://github.com/YOUR_TEAM/YOUR_REPOSITORY
# A Secret in that namespace, with the keys of a GitHub App or a github_token. paddock init creates it.
githubConfigSecret: paddock-github-app
# On GitHub Enterprise, restrict an organization's runner group to the default branch's sync.yml and submit.yml.
# runnerGroup: paddock
runnerScaleSetName: paddock-cluster
minRunners: 1
maxRunners: 8
template:
  spec:
    # This account has no rights. Its mount tells a job the API server's address and certificate.
    serviceAccountName: paddock-runner
    containers:
      - name: runner
        # This image has no aws or GKE login plugin, so KUBECONFIG_TEXT cannot depend on one.
        image: ghcr.io/actions/actions-runner:latest
        command: [/home/runner/run.sh]
        resources:
          requests: { cpu: 1, memory: 2Gi }
