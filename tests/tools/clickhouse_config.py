"""Writes FOLDER/config.xml, for a ClickHouse server on loopback with all its files in FOLDER.

usage: clickhouse_config.py FOLDER HTTP_PORT NATIVE_PORT [PASSWORD [MORE_XML]]

The user `default` has no password, and `shipper` has PASSWORD.
"""

import sys
from pathlib import Path


def write(folder: Path, http: str, native: str, password: str = "-", more: str = "") -> Path:
    def user(name: str, secret: str) -> str:
        return (
            f"<{name}><password>{secret}</password><networks><ip>127.0.0.1</ip></networks>"
            f"<profile>default</profile><quota>default</quota></{name}>"
        )

    folder.mkdir(exist_ok=True)
    config = folder.resolve() / "config.xml"
    config.write_text(
        f"""<yandex>
        <logger><level>warning</level><console>1</console></logger>
        <listen_host>127.0.0.1</listen_host>
        <http_port>{http}</http_port><tcp_port>{native}</tcp_port>
        <path>{config.parent}/data/</path><tmp_path>{config.parent}/tmp/</tmp_path>
        <mark_cache_size>268435456</mark_cache_size>
        <users>{user("default", "")}{user("shipper", password)}</users>
        <profiles><default/></profiles><quotas><default/></quotas>
        {more}
        </yandex>"""
    )
    return config


if __name__ == "__main__":
    write(Path(sys.argv[1]), *sys.argv[2:])
