"""Intake on Quix Streams: RocksDB with its changelog, raw bytes in state, and its default five-second checkpoints."""

from operator import itemgetter

from quixstreams import Application
from quixstreams.models import Serializer

from benchmarks.stream.peer_step import settings, step, text_key
from wardwatch.stream.formats.messages import decode
from wardwatch.stream.live.topics import group, topic


class SecondItem(Serializer):
    def __call__(self, value, ctx):
        return value[1]


def intake(raw, state):
    (event,) = decode(raw, settings).events
    chart, outputs = step(state.get_bytes("chart"), event)
    if chart:
        state.set_bytes("chart", chart)
        if key := text_key(event):
            state.set_bytes(key, event.text.encode())
    return outputs


if __name__ == "__main__":
    app = Application(
        settings.broker,
        consumer_group=group(settings, "intake"),
        auto_offset_reset="earliest",
        state_dir=f"quix-{settings.namespace}",
        loglevel="WARNING",
        producer_extra_config={"linger.ms": 100},
    )
    forms = app.topic(settings.kafka.forms_topic, value_deserializer="bytes")
    cases = app.topic(topic(settings, "cases"), key_serializer="str", value_serializer=SecondItem())
    app.dataframe(forms).apply(intake, stateful=True, expand=True).to_topic(cases, key=itemgetter(0))
    app.run()
