"""Three simulated services enrich a profile at once. The flaky one retries alone."""

import time

import queuety_mp as qmp


def look_up_company(state):
    time.sleep(0.3)
    return {"company": state["email"].partition("@")[2]}


def guess_role(state):
    time.sleep(0.3)
    return {"role": state["email"].partition("@")[0]}


class ScoreLead:
    def config(self):
        return {"max_attempts": 3, "backoff": [0.1, 0.5], "retry_on": ConnectionError}

    def handle(self, state):
        if qmp.current().attempt == 1:
            raise ConnectionError("the scoring service is busy")
        return {"score": len(state["email"])}


flow = (
    qmp.workflow("enrich_profile")
    .parallel([look_up_company, guess_role, ScoreLead], name="enrich")
    .then(lambda state: {"summary": "{role} at {company}, score {score}".format(**state)})
)
print(flow.run({"email": "sales@example.com"})["summary"])
