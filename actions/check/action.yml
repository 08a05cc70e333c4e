name: Paddock check
description: Reports on a pull request what merging it would do. It reads HF_TOKEN and AWS_* from the environment.
inputs:
  token:
    description: Needs read access to contents, and write access to pull-requests and statuses.
    default: ${{ github.token }}
outputs:
  state:
    description: The state of the commit status paddock/check, which is success, failure or error.
runs:
  using: node24
  main: ../../dist/actions/check.js
