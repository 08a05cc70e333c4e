# Lets jobs sign in to the API server with GitHub's OIDC tokens. This is not for kubectl:
#   kube-apiserver --authentication-config=authentication.yaml
# Kubernetes 1.30 to 1.33 needs the version v1beta1. Paddock's docs/security.md covers EKS, AKS and GKE.
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
jwt:
  - issuer:
      url: https://token.actions.githubusercontent.com
      # The cluster's oidc_audience in paddock.yaml. Give each cluster its own.
      audiences: [paddock-cluster]
    # Every repository on GitHub can get a token for that audience, so keep both rules.
    claimValidationRules:
      - claim: repository_id
        # gh api repos/YOUR_TEAM/YOUR_REPOSITORY --jq .id
        requiredValue: "YOUR_REPOSITORY_ID"
      - claim: environment
        requiredValue: paddock
    claimMappings:
      # Not the claim sub: for a job with an environment, it is the same on every branch and pull request.
      username: { claim: ref, prefix: "paddock:" }
