# Values for actions-runner-controller: the runners that deploy, stress, score, rank and tear down.
# paddock init prints the Helm command that installs them, and so does paddock doctor while they are missing.
# Keep the chart at the controller's version: the controller deletes a scale set of another minor version.
githubConfigUrl: https://github.com/YOUR_TEAM/YOUR_REPOSITORY
# A Secret in that namespace, with the keys of a GitHub App or a github_token. paddock init creates it.
githubConfigSecret: paddock-github-app
# On GitHub Enterprise, restrict an organization's runner group to the default branch's sync.yml and submit.yml.
# runnerGroup: paddock
runnerScaleSetName: paddock-cluster
# There is no maxRunners, so that a revert gets a runner however many deployments are under way.
minRunners: 1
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
          requests: { cpu: 500m, memory: 1Gi }
