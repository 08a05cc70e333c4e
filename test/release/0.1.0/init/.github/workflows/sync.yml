name: Sync

# Runs may overlap, and any may be dropped: each works from the branch tip, and git is the lock.
# A preview runs this branch's code and settings. Its pull request is never checked out, only read as data.
on: # zizmor: ignore[dangerous-triggers]
  pull_request_target:
    branches: ["main"]
    types: [labeled, unlabeled, synchronize, closed]
  push:
    branches: ["main"]
    paths: [submissions/**, paddock.yaml, paddock.yml]
  schedule:
    - cron: 7,22,37,52 * * * *
  workflow_dispatch:
    inputs:
      request:
        description: What to do
        type: choice
        options: [sync, retry, redeploy, resubmit]
        default: sync
      targets:
        description: The ids or files to retry, redeploy or resubmit
        type: string
      confirm:
        description: Allow a teardown of most live services
        type: boolean
      dry-run:
        description: Show the plan, and change nothing
        type: boolean

permissions: {}

jobs:
  plan:
    name: Plan
    if: >-
      github.event_name != 'pull_request_target' || github.event.label.name == 'paddock:preview' ||
      (!github.event.label && contains(github.event.pull_request.labels.*.name, 'paddock:preview'))
    runs-on: ubuntu-latest
    timeout-minutes: 30
    environment: paddock
    permissions:
      actions: read # Whether a claim's run has ended
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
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
        uses: OWNER/paddock/actions/plan@v0.1.0
        with:
          request: ${{ inputs.request }}
          targets: ${{ inputs.targets }}
          confirm: ${{ inputs.confirm }}
          dry-run: ${{ inputs.dry-run }}
        env:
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
    # Scheduled runs do not pile up while the runners are away. A revert never queues here.
    concurrency: paddock-reconcile-${{ github.event_name == 'schedule' || github.run_id }}
    environment: paddock
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
    outputs:
      findings: ${{ steps.reconcile.outputs.findings }}
    steps:
      - id: reconcile
        uses: OWNER/paddock/actions/reconcile@v0.1.0
        with:
          confirm: ${{ inputs.confirm }}
          gc: ${{ github.event_name == 'schedule' }}
        env:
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
      pull-requests: write # The report
      statuses: write # A status for each stage
    uses: ./.github/workflows/submit.yml
    with:
      ids: ${{ matrix.ids }}
      upload: ${{ matrix.upload }}
      publish: ${{ matrix.publish }}
      upload-runner: ${{ needs.plan.outputs.upload-runner }}
      cluster-runner: ${{ needs.plan.outputs.cluster-runner }}
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      HF_PUBLISH_TOKEN: ${{ secrets.HF_PUBLISH_TOKEN }}
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}

  finish:
    name: Finish
    needs: [plan, reconcile, submit, leaderboard]
    # A scheduled run that cannot even plan still tells the operator.
    if: always() && (needs.plan.outputs.active == 'true' || (github.event_name == 'schedule' && needs.plan.result == 'failure'))
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: write # The run that goes on with what is left
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
      issues: write # The operator's issue
    steps:
      - uses: OWNER/paddock/actions/finish@v0.1.0
        with:
          alert: ${{ github.event_name == 'schedule' }}
          findings: ${{ needs.reconcile.outputs.findings }}
          ranking: ${{ needs.leaderboard.result }}

  score:
    name: Score
    needs: [plan, submit]
    if: ${{ !cancelled() && needs.plan.outputs.score == 'true' }}
    runs-on: ${{ fromJSON(needs.plan.outputs.cluster-runner) }}
    timeout-minutes: 360
    # One job scores whatever awaits it, so a waiting one may be dropped.
    concurrency: paddock-score
    environment: paddock
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: OWNER/paddock/actions/score@v0.1.0
        env:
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
    # Scheduled runs do not pile up while the runners are away.
    concurrency: paddock-leaderboard
    environment: paddock
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: OWNER/paddock/actions/leaderboard@v0.1.0
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}
