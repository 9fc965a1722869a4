"""Train a chat model with TRL's GRPO on the tasks of `medcta fhir tasks`. Needs: pip install 'trl>=1.21'

    python examples/grpo.py --model NAME --data tasks/train --output_dir trained

Every field of TRL's GRPOConfig is a flag. docs/training.md explains the script.
"""

import os
from dataclasses import dataclass, field

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL reads this when it is imported

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, TrlParser
from trl.models import unwrap_model_for_generation

from medcta.errors import InputError, Unscored
from medcta.training import open_dataset_sync
from medcta.types import Reply


@dataclass
class Options:
    model: str = field(metadata={"help": "A chat model's name on Hugging Face, or its folder."})
    data: str = field(metadata={"help": "The train folder that `medcta fhir tasks` wrote."})
    context_length: int | None = field(
        default=None, metadata={"help": "The most tokens in an episode. By default, the model's own limit."}
    )


class Tokens:
    """One episode as one sequence. `mask` is 1 for each token that the model sampled, and else 0."""

    def __init__(self):
        self.ids, self.mask = [], []

    def add(self, ids, sampled):
        self.ids += ids
        self.mask += [int(sampled)] * len(ids)


def next_tokens(trainer, messages, so_far):
    """The tokens that follow the model's last reply, or the first prompt if there is no reply yet."""

    def encode(messages, ask):
        return trainer.processing_class.apply_chat_template(
            messages,
            add_generation_prompt=ask,
            return_dict=False,
            sanitize_control_tokens=True,  # an end-of-turn mark in a chart stays text
            **trainer.chat_template_kwargs,
        )

    whole, ends = encode(messages, ask=True), trainer.eos_token_ids
    if not so_far:
        return whole
    turns = sum(token in ends for token in encode(messages[:-1], ask=False))
    end = [place for place, token in enumerate(whole) if token in ends][turns - 1]
    return whole[end + (so_far[-1] in ends) :]  # a reply that was cut off has no end of its own


def generate(trainer, prompts):
    """The tokens of a reply to each prompt, up to the end of its turn."""
    inputs = trainer.processing_class.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
    with unwrap_model_for_generation(
        trainer.model_wrapped,
        trainer.accelerator,
        generation_kwargs=trainer.generation_kwargs,
        gradient_checkpointing_kwargs=trainer.args.gradient_checkpointing_kwargs,
    ) as model:
        rows = model.generate(**inputs.to(model.device), generation_config=trainer.generation_config)
    return [
        row[: next((n for n, token in enumerate(row, 1) if token in trainer.eos_token_ids), None)]
        for row in rows[:, inputs["input_ids"].shape[1] :].tolist()
    ]


def rollout(dataset, tasks, trainer, context_length=None):
    """TRL's `rollout_func`. It has already repeated each task once for each member of its group."""
    limit = context_length or trainer.model.config.get_text_config().max_position_embeddings
    tokenizer, tokens = trainer.processing_class, {}

    def policy(episodes):
        replies, fitting = dict.fromkeys(episodes, Reply(finish="context_overflow")), []
        for episode in episodes:
            own = tokens.setdefault(episode, Tokens())
            told = next_tokens(trainer, episode.messages, own.ids)
            if len(own.ids) + len(told) + trainer.args.max_completion_length <= limit:
                own.add(told, sampled=False)
                fitting.append(episode)
            elif not own.ids:
                raise SystemExit(f"task {episode.task} leaves no room for a reply in {limit} tokens")
        sampled = generate(trainer, [tokens[episode].ids for episode in fitting]) if fitting else []
        for episode, ids in zip(fitting, sampled, strict=True):
            tokens[episode].add(ids, sampled=True)
            finish = "stop" if ids[-1] in trainer.eos_token_ids else "length"
            replies[episode] = Reply(content=tokenizer.decode(ids, skip_special_tokens=True), finish=finish)
        return list(replies.values())

    episodes = dataset.play(tasks, policy)
    output = {"prompt_ids": [], "completion_ids": [], "env_mask": [], "logprobs": None}
    for episode in episodes:
        if episode.reward is None:  # TRL needs a sequence even so. This one adds nothing to the loss.
            ids, mask, start = [tokenizer.eos_token_id] * 2, [0, 0], 1
        else:
            ids, mask, start = tokens[episode].ids, tokens[episode].mask, tokens[episode].mask.index(1)
        output["prompt_ids"].append(ids[:start])
        output["completion_ids"].append(ids[start:])
        output["env_mask"].append(mask[start:])
    return output | {"episode_reward": [episode.reward for episode in episodes]}


def medcta(episode_reward, **_):
    """TRL's reward function. TRL leaves an episode whose reward is None out of its group's mean."""
    return episode_reward


def main(arguments=None):
    parser = TrlParser((Options, GRPOConfig))
    parser.set_defaults(
        bf16=torch.cuda.is_available() and torch.cuda.is_bf16_supported(),
        max_completion_length=512,  # of one reply
        per_device_train_batch_size=2,
        gradient_accumulation_steps=16,
        logging_steps=1,
    )
    options, config = parser.parse_args_into_dataclasses(arguments)
    if config.use_vllm:
        parser.error("this script samples with transformers, so it cannot use --use_vllm")
    os.umask(0o077)  # a model can repeat the charts that it was trained on
    with open_dataset_sync("eval_medagentbench", data=options.data) as dataset:
        trainer = GRPOTrainer(
            options.model,
            medcta,
            config,
            # TRL hands `rollout_func` only the column `prompt`, so that column holds the task's id.
            train_dataset=Dataset.from_list(dataset.rows).rename_column("task", "prompt"),
            rollout_func=lambda tasks, trainer: rollout(dataset, tasks, trainer, options.context_length),
        )
        trainer.train()
        trainer.save_model()
    return trainer


if __name__ == "__main__":
    try:
        main()
    except (InputError, Unscored) as error:
        raise SystemExit(f"error: {error}") from None
