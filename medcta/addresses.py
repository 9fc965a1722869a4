"""Hosts and their addresses: one spelling for each, which are this machine's, and which proxy leads there."""

import contextlib
import functools
import ipaddress
import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Host(NamedTuple):
    name: str
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @staticmethod
    def of(url: str) -> "Host":
        parts = urlsplit(url if "://" in url else f"http://{url}")
        return Host(plain_name(parts.hostname or ""), parts.port or _PORTS.get(parts.scheme))


def read_host(given: object) -> Host:
    """An entry of `allow_hosts`: a name, an IP address or a URL. With no port, it stands for every port."""
    if ip_of(text := str(given).strip()):
        return Host(plain_name(text))
    with contextlib.suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"//{text}")
        name, is_range = plain_name(parts.hostname or ""), re.fullmatch(r"[^/]*/\d+", text)
        is_name = isinstance(given, str) and (ip_of(name) or re.fullmatch(r"[\w-]+(\.[\w-]+)*", name))
        if is_name and parts.port != 0 and not is_range:
            return Host(name, parts.port)
    shown = re.sub(r"[^/]*@|\?.*", "", text)[:80]
    raise ValueError(
        f"{shown!r} is not one host. Write llm.example.org, 10.0.0.5:8000 or [::1]:8000, "
        "and name each host in full: there are no wildcards or ranges"
    )


def ip_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return getattr(address := ipaddress.ip_address(name), "ipv4_mapped", None) or address
    except ValueError:
        return None


def plain_name(name: str | bytes) -> str:
    """One spelling for each host."""
    text = os.fsdecode(name).lower().removesuffix(".")
    return str(ip_of(text) or (text if text.isascii() else text.encode("idna").decode()))


@functools.lru_cache(256)
def is_loopback(url: str) -> bool:
    address = ip_of(host := urlsplit(url).hostname or "")
    return address.is_loopback or address.is_unspecified if address else host.split(".")[-1] == "localhost"


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for an address. This machine's own servers get none."""
    if is_loopback(url):
        return None
    import urllib.request

    parts, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or parts.scheme not in ("http", "https") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def stops(use: str, address: str, *, direct: bool = False) -> dict[Host, str]:
    """The hosts that get a request to this address, each with its use. An address may be no URL at all."""
    if not address.lower().startswith(("http://", "https://")):
        return {}
    proxy = None if direct else proxy_for(address)
    return {**({Host.of(proxy): f"proxy for {use}"} if proxy else {}), Host.of(address): use}


def is_proxy(host: Host) -> bool:
    import urllib.request

    for scheme, proxy in urllib.request.getproxies().items():
        with contextlib.suppress(ValueError):
            if scheme in ("http", "https", "all") and Host.of(proxy) == host:
                return True
    return False
