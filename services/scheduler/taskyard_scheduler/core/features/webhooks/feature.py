"""The calls, deadlines and hooks of event webhooks."""

from taskyard.v1 import webhook_service_pb2
from taskyard_scheduler.core.features.webhooks import commands, intake, outboxes
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        webhook_service_pb2.CreateWebhookRequest: commands.create,
        webhook_service_pb2.UpdateWebhookRequest: commands.update,
        webhook_service_pb2.DeleteWebhookRequest: commands.delete,
        webhook_service_pb2.ListWebhooksRequest: commands.list_webhooks,
        webhook_service_pb2.PingWebhookRequest: commands.ping,
        webhook_service_pb2.ListDeliveriesRequest: commands.list_deliveries,
        webhook_service_pb2.RedeliverRequest: commands.redeliver,
        webhook_service_pb2.ReportDeliveriesRequest: commands.take_reports,
    },
    deadlines={
        "deliveries": outboxes.check_timeouts,
    },
    sealed_kinds=[outboxes.WEBHOOKS],
    on_restore=[outboxes.restore],
    count_deliveries=[intake.count_deliveries],
    check_batch=[intake.check_batch],
    on_events=[intake.enqueue_events],
)
