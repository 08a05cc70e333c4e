name: Check

# Every pull request gets the status, so that a branch rule can require it.
on: pull_request

permissions: {}

concurrency:
  group: paddock-check-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  check:
    name: Check
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write # The comment
      statuses: write # paddock/check
    steps:
      - uses: OWNER/paddock/actions/check@v0.1.0
        # This job runs the pull request's own code, so these secrets must only be able to read.
        env:
          HF_TOKEN: ${{ secrets.CHECK_HF_TOKEN }} # zizmor: ignore[secrets-outside-env]
          AWS_ACCESS_KEY_ID: ${{ secrets.CHECK_AWS_ACCESS_KEY_ID }} # zizmor: ignore[secrets-outside-env]
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CHECK_AWS_SECRET_ACCESS_KEY }} # zizmor: ignore[secrets-outside-env]
          AWS_EC2_METADATA_DISABLED: true
