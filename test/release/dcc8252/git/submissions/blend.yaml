submission_type: blend
members: [{id: org-model_v1}, {id: org-model_v3, weight: 3}]
