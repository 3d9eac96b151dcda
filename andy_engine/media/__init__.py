"""Images, speech, video and transcripts, through litellm or a service that JSON describes."""
