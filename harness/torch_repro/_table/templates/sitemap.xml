<?xml version="1.0" encoding="utf-8"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
  {% for page in pages.values() %}
  <url><loc>{{ addresses.of(page) }}</loc><lastmod>{{ table.rows | map(attribute="day") | max }}</lastmod></url>
  {% endfor %}
  {% for row in table.rows %}
  <url><loc>{{ addresses.of("repros/" ~ row.name ~ ".html") }}</loc><lastmod>{{ row.day }}</lastmod></url>
  {% endfor %}
</urlset>
