"""Conversations to text through a chat template, with the places of the answers."""

from raypipe.tokenize.chat.messages import Conversation, UnfitConversationError, conversation_of
from raypipe.tokenize.chat.rendering import Chat, Rendered

__all__ = ["Chat", "Conversation", "Rendered", "UnfitConversationError", "conversation_of"]
