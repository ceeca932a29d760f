from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path

from dispatch.web.routing import with_sockets


class Room(AsyncWebsocketConsumer):
    groups = ["room"]

    async def receive(self, text_data):
        await self.channel_layer.group_send("room", {"type": "said", "text": text_data})

    async def said(self, event):
        await self.send(event["text"])


sockets = URLRouter([path("ws/room/", Room.as_asgi())])
application = with_sockets(
    ProtocolTypeRouter({"http": get_asgi_application(), "websocket": sockets})
)
