"""The tools' HTTP, which is the models' own."""

from medcta.llms.transport import MAX_REPLY_BYTES, Answer, exchange, open_session

__all__ = ["MAX_REPLY_BYTES", "Answer", "exchange", "open_session"]
