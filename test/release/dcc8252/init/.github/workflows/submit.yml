name: Submit

# One matrix job of sync.yml: the submissions that share a set of weights.
on:
  workflow_call:
    inputs:
      ids:
        type: string
        required: true
      upload:
        type: boolean
        required: true
      parts:
        type: string
        default: "[]"
      publish:
        type: boolean
        default: false
      upload-runner:
        type: string
        required: true
      cluster-runner:
        type: string
        required: true
    secrets:
      PADDOCK_DEPLOY_KEY:
      HF_TOKEN:
      HF_PUBLISH_TOKEN:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      KUBECONFIG_TEXT:
      PADDOCK_JUDGE_KEY:

permissions: {}

env:
  PADDOCK_SSH_KNOWN_HOSTS: ${{ vars.PADDOCK_SSH_KNOWN_HOSTS }}

jobs:
  parts:
    name: Upload part ${{ matrix.part }}
    if: inputs.parts != '[]'
    # The upload job stores what a lost part has left.
    continue-on-error: true
    strategy:
      fail-fast: false
      matrix:
        part: ${{ fromJSON(inputs.parts) }}
    runs-on: ${{ fromJSON(inputs.upload-runner) }}
    timeout-minutes: 360
    environment: { name: paddock, deployment: false }
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: team/paddock/actions/upload@dcc8252
        with:
          ids: ${{ inputs.ids }}
          part: ${{ matrix.part }}
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}

  upload:
    name: Upload
    needs: parts
    if: ${{ !cancelled() && inputs.upload }}
    runs-on: ${{ fromJSON(inputs.upload-runner) }}
    timeout-minutes: 360
    environment: { name: paddock, deployment: false }
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: team/paddock/actions/upload@dcc8252
        with:
          ids: ${{ inputs.ids }}
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}

  deploy:
    name: Deploy and stress
    needs: upload
    if: ${{ !cancelled() }}
    runs-on: ${{ fromJSON(inputs.cluster-runner) }}
    timeout-minutes: 360
    environment: { name: paddock, deployment: false }
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: team/paddock/actions/deploy@dcc8252
        with:
          ids: ${{ inputs.ids }}
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}
          PADDOCK_JUDGE_KEY: ${{ secrets.PADDOCK_JUDGE_KEY }}

  publish:
    name: Publish
    needs: upload
    if: ${{ !cancelled() && inputs.publish }}
    continue-on-error: true
    runs-on: ${{ fromJSON(inputs.upload-runner) }}
    timeout-minutes: 360
    environment: { name: paddock, deployment: false }
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      id-token: write # Signing in to the bucket and the clusters
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: team/paddock/actions/publish@dcc8252
        with:
          ids: ${{ inputs.ids }}
        env:
          PADDOCK_DEPLOY_KEY: ${{ secrets.PADDOCK_DEPLOY_KEY }}
          HF_TOKEN: ${{ secrets.HF_PUBLISH_TOKEN || secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
