# Values for actions-runner-controller: the runners that deploy, stress, score and rank.
#   helm install paddock-cluster --namespace paddock-runners --values cluster/runners/cluster.yaml \
#     oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set
githubConfigUrl: https://github.com/YOUR_TEAM/YOUR_REPOSITORY
# A Secret in that namespace, with the keys of a GitHub App.
githubConfigSecret: paddock-github-app
# If the URL names an organization, restrict this runner group to the default branch's sync.yml and submit.yml.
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
