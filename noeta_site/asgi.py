import os
import warnings

from django.core.asgi import get_asgi_application

from dispatch.web.routing import with_sockets

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "noeta_site.settings")
# WhiteNoise reads its files synchronously, which is fine at their size.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

application = with_sockets(get_asgi_application())
