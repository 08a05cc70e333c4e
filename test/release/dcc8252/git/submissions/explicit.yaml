model_repo: Org/Model
stress:
  requests: 2
  load: none
evaluation: none
revision: main
quantization: fp8
reward_model: default
thinking: false
formatter:
  preset: pygmalion
  truncate_by_message: false
generation_params:
  temperature: 1
  top_p: 1
  min_p: 0
  top_k: 40
  presence_penalty: 0
  frequency_penalty: 0
  repetition_penalty: 1
  stopping_words:
    - |+
      
  max_input_tokens: 1024
  max_output_tokens: 64
  best_of: 8
