name: Paddock setup
description: Builds the other actions in this checkout, or restores the build from the cache.
runs:
  using: composite
  steps:
    - id: cache
      uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: dist
        key: paddock-${{ hashFiles('package.json', 'package-lock.json', 'actions/**', 'scripts/**') }}
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
      with:
        node-version: 24
        package-manager-cache: false
    - if: steps.cache.outputs.cache-hit != 'true'
      run: npm ci
      shell: bash
