"""The base of every record."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def as_json(self) -> str:
        """In ASCII, so that no name in it can drive a terminal."""
        return self.model_dump_json(indent=2, ensure_ascii=True)
