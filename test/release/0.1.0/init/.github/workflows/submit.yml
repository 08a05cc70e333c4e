name: Submit

# One leg of sync.yml: the submissions that have one set of weights.
on:
  workflow_call:
    inputs:
      ids:
        type: string
        required: true
      upload:
        type: boolean
        required: true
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
      HF_TOKEN:
      HF_PUBLISH_TOKEN:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      KUBECONFIG_TEXT:

permissions: {}

jobs:
  upload:
    name: Upload
    if: inputs.upload
    runs-on: ${{ fromJSON(inputs.upload-runner) }}
    timeout-minutes: 360
    environment: paddock
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: OWNER/paddock/actions/upload@v0.1.0
        with:
          ids: ${{ inputs.ids }}
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}

  deploy:
    name: Deploy and stress
    needs: upload
    if: ${{ !cancelled() }}
    runs-on: ${{ fromJSON(inputs.cluster-runner) }}
    timeout-minutes: 360
    environment: paddock
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: OWNER/paddock/actions/deploy@v0.1.0
        with:
          ids: ${{ inputs.ids }}
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG_TEXT }}

  publish:
    name: Publish
    needs: upload
    if: ${{ !cancelled() && inputs.publish }}
    continue-on-error: true
    runs-on: ${{ fromJSON(inputs.upload-runner) }}
    timeout-minutes: 360
    environment: paddock
    permissions:
      contents: write # Records and manifests
      deployments: write # A Deployment for each version
      pull-requests: write # The report
      statuses: write # A status for each stage
    steps:
      - uses: OWNER/paddock/actions/publish@v0.1.0
        with:
          ids: ${{ inputs.ids }}
        env:
          HF_TOKEN: ${{ secrets.HF_PUBLISH_TOKEN || secrets.HF_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
