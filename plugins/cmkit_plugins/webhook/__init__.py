from cmkit import hookimpl


@hookimpl
def cmkit_sinks() -> dict[str, str]:
    return {"webhook": "cmkit_plugins.webhook.sink:WebhookSink"}
