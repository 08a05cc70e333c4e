# Values for actions-runner-controller: the runners that deploy, stress, score and rank.
#   helm install paddock-cluster --namespace paddock-runners --values cluster/runners/cluster.yaml \
#     oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set
githubConfigUrl: https://github.com/YOUR_TEAM/YOUR_REPOSITORY
# A Secret in that namespace, with the keys of a GitHub App.
githubConfigSecret: paddock-github-app
# Where the URL names an organization, allow this group only sync.yml and submit.yml of the default branch.
# runnerGroup: paddock
runnerScaleSetName: paddock-cluster
minRunners: 1
maxRunners: 8
template:
  spec:
    serviceAccountName: paddock-runner
    containers:
      - name: runner
        image: ghcr.io/actions/actions-runner:latest
        command: [/home/runner/run.sh]
        resources:
          requests: { cpu: 1, memory: 2Gi }
