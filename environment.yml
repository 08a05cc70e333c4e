# The programs that tests and checks need:
#   micromamba create --yes --prefix ./.tools --file environment.yml
channels:
  - conda-forge
  - nodefaults
dependencies:
  - act
  - actionlint
  - etcd
  - kubernetes-server
  - minio-client
  - minio-server
  - nodejs=24
  - openssh
  - openssl
  - s5cmd
  - zizmor
