"""A tiny GPT-2 with the Trainer's default optimizer, which is the fused AdamW."""

import torch
from common import log
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed


class LoggingTrainer(Trainer):
    def training_step(self, *args, **kwargs):
        loss = super().training_step(*args, **kwargs)
        log(loss)
        return loss


set_seed(0)
sizes = {"vocab_size": 32, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
config = GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, bos_token_id=0, eos_token_id=0)
texts = [{"input_ids": ids, "labels": ids} for ids in (torch.randint(32, (64, 1)) + torch.arange(12)) % 32]
arguments = TrainingArguments("run", num_train_epochs=2, learning_rate=0.01, save_steps=8, report_to="none")

LoggingTrainer(GPT2LMHeadModel(config), arguments, train_dataset=texts).train()
trainer = LoggingTrainer(GPT2LMHeadModel(config), arguments, train_dataset=texts)
trainer.train(resume_from_checkpoint="run/checkpoint-8")

trainer.model.save_pretrained("model")
model = GPT2LMHeadModel.from_pretrained("model", device_map=arguments.device.type)
prompt = texts[0]["input_ids"][None].to(model.device)
log(model(prompt, labels=prompt).loss, generated=model.generate(prompt[:, :4], max_new_tokens=4).tolist())
