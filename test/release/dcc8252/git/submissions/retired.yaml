model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation: none
revision: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
quantization: fp8
