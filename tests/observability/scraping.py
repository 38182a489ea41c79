"""Reading a process's metrics as Prometheus would."""

from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import PATIENCE


class Scrape:
    def __init__(self, service):
        connection = HTTPConnection(service.env["TASKYARD_METRICS_LISTEN"], timeout=PATIENCE)
        connection.request("GET", "/metrics")
        with connection.getresponse() as response:
            self.text = response.read().decode()
        assert response.status == 200, self.text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def by(self, label, name, **labels):
        """The metric's sums for each value of one label, without those that are zero."""
        values = {each.labels[label] for each in self.samples if each.name == f"taskyard_{name}"}
        return {value: total for value in values if (total := self.sum(name, **labels, **{label: value}))}

    def sum(self, name, **labels):
        found = [each for each in self.samples if each.name == f"taskyard_{name}"]
        return sum(each.value for each in found if labels.items() <= each.labels.items())
