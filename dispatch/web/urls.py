from django.urls import path

from dispatch.web import actions, inbox, task, tasks

urlpatterns = [
    path("", tasks.task_list, name="tasks"),
    path("inbox/", inbox.inbox, name="inbox"),
    path("inbox/<uuid:ask_id>/", inbox.decide, name="decide"),
    path("tasks/<uuid:task_id>/", task.conversation_page, name="task"),
    path("tasks/<uuid:task_id>/timeline/", task.timeline_page, name="timeline"),
    path("tasks/<uuid:task_id>/events/<int:seq>/", task.event_page, name="event"),
    path("tasks/<uuid:task_id>/files/<str:hash>/", actions.download, name="file"),
    path("tasks/<uuid:task_id>/steer/", actions.steer, name="steer"),
    path("tasks/<uuid:task_id>/preview/", actions.preview, name="preview"),
    # `with_sockets` finds the socket by this route, under whatever prefix the pages have.
    path("ws/tasks/<uuid:task_id>/", actions.socket, name="socket"),
]
