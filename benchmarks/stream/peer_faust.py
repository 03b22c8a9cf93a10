"""Intake as Faust's documentation would have it: a Record, a Redis GET and SET, and an awaited send for each form."""

import faust
from redis.asyncio import Redis

from benchmarks.stream.peer_step import settings, step, text_key
from wardwatch.stream.live.topics import group, topic


class FormRecord(faust.Record):
    patient_id: str
    event_id: str
    time: str
    form_name: str
    text: str = ""
    icd_codes: list = None
    version: int = 1
    retracted: bool = False
    received_at: str = None
    clinic_id: str = None
    ward: str = None
    tags: list = None


app = faust.App(group(settings, "intake"), broker=f"kafka://{settings.broker}", topic_disable_leader=True)
forms = app.topic(settings.kafka.forms_topic, value_type=FormRecord)
cases = app.topic(topic(settings, "cases"), key_serializer="raw", value_serializer="raw", allow_empty=True)


@app.agent(forms)
async def intake(stream):
    redis = Redis.from_url(settings.redis_url)
    async for record in stream:
        event = settings.reader.read(record.asdict())
        name = f"{settings.namespace}:{event.patient_id}"
        chart, outputs = step(await redis.get(name), event)
        if chart:
            text = {f"{name}:{key}": event.text} if (key := text_key(event)) else {}
            await redis.mset({name: chart} | text)
        for case_id, value in outputs:
            await cases.send(key=case_id.encode(), value=value)


if __name__ == "__main__":
    app.main()
