name: Sync

# Runs may overlap or be dropped. Each plans from the latest commit, and plans again if its push is rejected.
# A preview runs this branch's code and settings. Its pull request is never checked out, only read as data.
on: # zizmor: ignore[dangerous-triggers]
  pull_request_target:
    branches: ["main"]
    types: [labeled, unlabeled, synchronize, closed]
  push:
    branches: ["main"]
    paths: [submissions/**, paddock.yaml, paddock.yml]
  schedule:
    # An idle run takes one hosted minute. With PADDOCK_RUNNER it takes none, and you may run it more often.
    - cron: 7 * * * *
  workflow_dispatch:
    inputs:
      request:
        description: What to do
        type: choice
        options: [sync, retry, redeploy, resubmit, evaluate, wake]
        default: sync
      targets:
        description: The ids, names or files. A redeploy also takes all, a folder or a glob
        type: string
      confirm:
        description: Allow a teardown of most live services
        type: boolean
      dry-run:
        description: Show the plan, and change nothing
        type: boolean

permissions: {}

env:
  PADDOCK_SSH_KNOWN_HOSTS: ${{ vars.PADDOCK_SSH_KNOWN_HOSTS }}

jobs:
  plan:
    name: Plan
    if: >-
      github.event_name != 'pull_request_target' || github.event.label.name == 'paddock:preview' ||
      (!github.event.label && contains(github.event.pull_request.labels.*.name, 'paddock:preview'))
    runs-on: ${{ vars.PADDOCK_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 30
    environment: { name: paddock, deployment: false }
    permissions:
      actions: read # Checking whether a claim's run has ended
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    outputs:
      active: ${{ steps.plan.outputs.active }}
      legs: ${{ steps.plan.outputs.legs }}
      score: ${{ steps.plan.outputs.score }}
      max-parallel: ${{ steps.plan.outputs.max-parallel }}
      upload-runner: ${{ steps.plan.outputs.upload-runner }}
      cluster-runner: ${{ steps.plan.outputs.cluster-runner }}
    steps:
      - id: plan
        uses: team/paddock/actions/plan@dcc8252
        with:
          request: ${{ inputs.request }}
          targets: ${{ inputs.targets }}
          confirm: ${{ inputs.confirm }}
          dry-run: ${{ inputs.dry-run }}
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_EC2_METADATA_DISABLED: true

  reconcile:
    name: Tear down and repair
    needs: plan
    if: ${{ !cancelled() && needs.plan.outputs.active == 'true' }}
    runs-on: ${{ fromJSON(needs.plan.outputs.cluster-runner) }}
    timeout-minutes: 30
    # Keeps scheduled runs from piling up while the runners are offline. Other runs, such as a revert, never queue.
    concurrency: paddock-reconcile-${{ github.event_name == 'schedule' || github.run_id }}
    environment: { name: paddock, deployment: false }
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    outputs:
      findings: ${{ steps.reconcile.outputs.findings }}
    steps:
      - id: reconcile
        uses: team/paddock/actions/reconcile@dcc8252
        with:
          confirm: ${{ inputs.confirm }}
          gc: ${{ github.event_name == 'schedule' }}
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}

  submit:
    name: ${{ matrix.ids }}
    needs: plan
    if: needs.plan.outputs.active == 'true' && needs.plan.outputs.legs != '[]'
    strategy:
      fail-fast: false
      max-parallel: ${{ fromJSON(needs.plan.outputs.max-parallel) }}
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.legs) }}
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    uses: ./.github/workflows/submit.yml
    with:
      ids: ${{ matrix.ids }}
      upload: ${{ matrix.upload }}
      parts: ${{ matrix.parts }}
      publish: ${{ matrix.publish }}
      upload-runner: ${{ needs.plan.outputs.upload-runner }}
      cluster-runner: ${{ needs.plan.outputs.cluster-runner }}
    secrets:
      PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      HF_PUBLISH_TOKEN: ${{ secrets.HF_PUBLISH_TOKEN }}
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}
      PADDOCK_JUDGE_KEY: ${{ secrets.PADDOCK_JUDGE_KEY }}

  finish:
    name: Finish
    needs: [plan, reconcile, submit, leaderboard]
    # Also runs if a scheduled run's plan job failed, to alert the operator.
    if: always() && (needs.plan.outputs.active == 'true' || (github.event_name == 'schedule' && needs.plan.result == 'failure'))
    # An idle run saves a hosted minute here, if the cluster runners have just shown that they are online.
    runs-on: >-
      ${{ vars.PADDOCK_RUNNER ||
      (github.event_name == 'schedule' && needs.reconcile.result == 'success' && needs.submit.result == 'skipped' &&
      fromJSON(needs.plan.outputs.cluster-runner)) || 'ubuntu-latest' }}
    timeout-minutes: 30
    environment: { name: paddock, deployment: false }
    permissions:
      actions: write # Dispatching another run for the remaining work
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
      issues: write # The alert issue
    steps:
      - uses: team/paddock/actions/finish@dcc8252
        with:
          alert: ${{ github.event_name == 'schedule' }}
          findings: ${{ needs.reconcile.outputs.findings }}
          ranking: ${{ needs.leaderboard.result }}
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}

  score:
    name: Score
    needs: [plan, finish]
    if: ${{ !cancelled() && needs.plan.outputs.score == 'true' }}
    runs-on: ${{ fromJSON(needs.plan.outputs.cluster-runner) }}
    timeout-minutes: 360
    # Each job scores every unscored version, so GitHub may safely drop a queued job.
    concurrency: paddock-score
    environment: { name: paddock, deployment: false }
    permissions:
      actions: write # Dispatching another run for the GPUs that idle versions have freed
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: team/paddock/actions/score@dcc8252
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}
          PADDOCK_JUDGE_KEY: ${{ secrets.PADDOCK_JUDGE_KEY }}

  leaderboard:
    name: Rank and retire
    needs: plan
    if: needs.plan.outputs.active == 'true' && github.event_name == 'schedule'
    runs-on: ${{ fromJSON(needs.plan.outputs.cluster-runner) }}
    timeout-minutes: 30
    # Keeps scheduled runs from piling up while the runners are offline.
    concurrency: paddock-leaderboard
    environment: { name: paddock, deployment: false }
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: team/paddock/actions/leaderboard@dcc8252
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}
