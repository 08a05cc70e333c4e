name: Check

# Every pull request gets this job and its status, so that a branch rule can require them.
on: [pull_request, merge_group]

permissions: {}

concurrency:
  group: paddock-check-${{ github.event.pull_request.number || github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: Check
    # A fork's check never runs on PADDOCK_RUNNER, which may be one of the upload or cluster runners.
    runs-on: >-
      ${{ (github.event_name == 'merge_group' || github.event.pull_request.head.repo.full_name == github.repository) &&
      vars.PADDOCK_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write # The comment
      statuses: write # paddock/check
    steps:
      - uses: team/paddock/actions/check@dcc8252
        # This job runs the pull request's own code, so these credentials must be read-only.
        env:
          HF_TOKEN: ${{ secrets.CHECK_HF_TOKEN }} # zizmor: ignore[secrets-outside-env]
          AWS_ACCESS_KEY_ID: ${{ secrets.CHECK_AWS_ACCESS_KEY_ID }} # zizmor: ignore[secrets-outside-env]
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CHECK_AWS_SECRET_ACCESS_KEY }} # zizmor: ignore[secrets-outside-env]
          AWS_EC2_METADATA_DISABLED: true
