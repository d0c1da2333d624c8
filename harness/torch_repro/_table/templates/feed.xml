<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <title>Known PyTorch bugs: changes</title>
  <id>{{ addresses.of("feed.xml") if addresses.site else "urn:torch-repro:table" }}</id>
  <link rel="self" href="{{ addresses.of('feed.xml') }}"/>
  <link href="{{ addresses.of('index.html') }}"/>
  <author><name>torch-repro</name></author>
  <updated>{{ table.rows | map(attribute="day") | max }}T00:00:00Z</updated>
  {% for entry in news %}
  <entry>
    <title>{{ entry.event }} on {{ entry.results.place }}: {{ entry.row.title }}</title>
    <id>{{ entry.id }}</id>
    <link href="{{ addresses.of('repros/' ~ entry.row.name ~ '.html') }}"/>
    <updated>{{ entry.day }}T00:00:00Z</updated>
    <summary>{{ entry.row | description }}</summary>
  </entry>
  {% endfor %}
</feed>
