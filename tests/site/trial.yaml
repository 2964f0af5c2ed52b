extends: ../configs/tiny.yaml
trainer: TrialTrainer
