"""Every choice that the pipeline makes, in one frozen record."""

import os
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from afford_lib.storage.files import StrPath
from afford_lib.storage.privacy import redact

OBJECT_PROMPT = "What are the {k} most common objects that can be used if {instruction}?"
ACTION_PROMPT = (
    "Select skills from {predicates} to interact with the above {objects} "
    "to help me if {instruction}?"
)
DIRECT_PROMPT = (
    "Using only the skills {predicates}, what are the {k} steps to take if {instruction}?"
)
SYSTEM_PROMPT = (
    "Answer with a short numbered list, best first, and no explanations. Put things that are "
    "needed together on one line, joined by 'and'. Write a skill as: skill the object (part)."
)
AGD20K_ACTIONS = tuple(
    "beat boxing brush_with carry catch cut cut_with drag drink_with eat hit hold jump kick lie_on "
    "lift look_out open pack peel pick_up pour push ride sip sit_on stick stir swing take_photo "
    "talk_on text_on throw type_on wash write".split()
)
PAPER_LLM = "the paper's"  # shut down, so it only replays stored replies
_DEFAULT_THRESHOLDS = {"calibrated": 0.28, "eq3": 0.4}


class Settings(BaseModel):
    """`Settings()` is our best measured configuration. docs/api.md explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    # Reasoning
    reasoner: str | None = None
    llm: str | None = Field(None, min_length=1)
    llm_base_url: str | None = None
    llm_timeout: float = Field(60, gt=0)
    llm_max_tokens: int = Field(8192, gt=0)  # hidden reasoning counts too
    llm_options: dict[str, Any] = {}
    llm_sees_photo: bool = False
    llm_replies: str | None = None
    llm_replay_only: bool = False
    k: int | None = Field(None, ge=1, le=16)
    prompting: Literal["plan", "chain", "direct"] = "plan"
    object_prompt: str = OBJECT_PROMPT
    action_prompt: str = ACTION_PROMPT
    direct_prompt: str = DIRECT_PROMPT
    system_prompt: str | None = SYSTEM_PROMPT
    predicates: tuple[str, ...] | None = Field(None, min_length=1)
    sentence_model: str = "sentence-transformers/all-mpnet-base-v2"

    # Grounding
    grounder: str | None = None
    outlines: Literal["decoder", "sam"] = "decoder"
    sam: str = "facebook/sam-vit-base"
    sam_side: int = Field(640, ge=64, le=1024, multiple_of=16)
    proposals: Literal["guided", "grid", "automatic"] = "guided"
    max_masks: int = Field(16, ge=1)
    clip: str = "google/siglip2-base-patch16-224"
    selection: Literal["calibrated", "eq3"] = "calibrated"
    alpha: float | None = Field(None, gt=0)
    threshold: float | None = Field(None, ge=0, le=1)

    # Localization
    localizer: str | None = None
    backbone: str | None = None
    localizer_input: Literal["objects", "entire", "masked"] = "objects"

    # The paper's ablations: LMA and LMO
    use_actions: bool = True
    use_objects: bool = True
    masks_without_objects: int = Field(3, ge=1)

    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @classmethod
    def paper(cls, localizer: StrPath, **changes: Any) -> Self:
        """The paper's pipeline around a run from `train`. `llm` names a chat model."""
        published = {
            "llm": PAPER_LLM,
            "prompting": "chain",
            "precision": "fp32",
            "k": 3,
            "system_prompt": None,
            "proposals": "automatic",
            "clip": "ViT-B-16-quickgelu:openai",
            "selection": "eq3",
            "localizer": localizer,
            "localizer_input": "masked",
        }
        return cls(**(published | changes))

    def replace(self, **changes: Any) -> Self:
        """A validated copy with `changes`."""
        return type(self)(**(self.model_dump() | changes))

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def __repr_args__(self) -> Any:
        return redact(dict(super().__repr_args__())).items()

    @property
    def options_wanted(self) -> int:
        """The k in force. The local ranker weighs its objects, so it can afford more."""
        return self.k or (3 if self.llm else 12)

    @property
    def cutoff(self) -> float:
        """The threshold in force. Each selection rule scores on its own scale."""
        return _DEFAULT_THRESHOLDS[self.selection] if self.threshold is None else self.threshold

    @property
    def temperature(self) -> float:
        """The α of Eq. 3."""
        return self.alpha or 0.1

    @field_validator(
        "reasoner", "grounder", "localizer",
        "backbone", "sam", "clip", "sentence_model", "llm_replies",
        mode="before",
    )  # fmt: skip
    @classmethod
    def _path_to_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.llm_sees_photo and not self.llm:
            raise ValueError("llm_sees_photo needs llm, the name of a vision model")
        if self.llm_base_url and not self.llm:
            raise ValueError("llm_base_url needs llm, the name of the server's model")
        for name in ("object_prompt", "action_prompt", "direct_prompt"):
            if "{instruction}" not in getattr(self, name):
                raise ValueError(f"{name} must contain {{instruction}}")
        if not self.use_objects and (
            self.proposals == "guided" or self.localizer_input == "objects"
        ):
            raise ValueError(
                "use_objects=False needs other proposals than 'guided', and another "
                "localizer_input than 'objects', as in Settings.paper"
            )
        return self
