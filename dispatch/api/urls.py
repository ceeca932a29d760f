from django.urls import path

from dispatch.api import asks, service, tasks

_TASK, _ASK = "tasks/<str:task_id>/", "asks/<str:ask_id>/"

urlpatterns = [
    path("agents/", tasks.Agents.as_view(), name="api-agents"),
    path("tasks/", tasks.Tasks.as_view(), name="api-tasks"),
    path(_TASK, tasks.Task.as_view(), name="api-task"),
    path(f"{_TASK}state/", tasks.TaskState.as_view(), name="api-state"),
    path(f"{_TASK}events/", tasks.Events.as_view(), name="api-events"),
    path(f"{_TASK}messages/", tasks.Messages.as_view(), name="api-messages"),
    path(f"{_TASK}queued/", tasks.Queued.as_view(), name="api-queued"),
    path(f"{_TASK}content/<str:hash>/", tasks.Content.as_view(), name="api-content"),
    path(f"{_TASK}signals/", tasks.Signals.as_view(), name="api-signals"),
    path(f"{_TASK}interrupt/", tasks.Interrupt.as_view(), name="api-interrupt"),
    path(f"{_TASK}cancel/", tasks.Cancel.as_view(), name="api-cancel"),
    path(f"{_TASK}resume/", tasks.Resume.as_view(), name="api-resume"),
    path(f"{_TASK}rewind/", tasks.Rewind.as_view(), name="api-rewind"),
    path(f"{_TASK}fork/", tasks.Fork.as_view(), name="api-fork"),
    path("asks/", asks.Asks.as_view(), name="api-asks"),
    path(_ASK, asks.Ask.as_view(), name="api-ask"),
    path(f"{_ASK}approve/", asks.Approve.as_view(), name="api-approve"),
    path(f"{_ASK}deny/", asks.Deny.as_view(), name="api-deny"),
    path(f"{_ASK}answer/", asks.Answer.as_view(), name="api-answer"),
    path(f"{_ASK}resolve/", asks.Resolve.as_view(), name="api-resolve"),
    path("health/", service.Health.as_view(), name="api-health"),
    path("schema/", service.Schema.as_view(), name="api-schema"),
    path("docs/", service.docs, name="api-docs"),
    path("docs/<str:name>", service.docs_asset, name="api-docs-asset"),
]
