core_sources += files(
  'coordinate_file.c',
  'embedding.c',
  'fields.c',
  'fujitsu.c',
  'graph.c',
  'network.c',
  'product.c',
  'shape.c',
  'table.c',
  'topology.c',
  'tour.c',
  'tree.c',
)
