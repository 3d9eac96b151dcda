"""The protocols of chat front ends. The journal, not the client, holds the history."""
