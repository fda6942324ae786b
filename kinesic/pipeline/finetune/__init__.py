"""The `finetune` command, and fine-tuning inside each fold."""
