from cmkit import hookimpl


@hookimpl
def cmkit_detectors() -> dict[str, str]:
    return {
        "dense-ae": "cmkit_plugins.autoencoder.detector:DenseAutoencoder",
        "lstm-ae": "cmkit_plugins.autoencoder.detector:LstmAutoencoder",
    }
