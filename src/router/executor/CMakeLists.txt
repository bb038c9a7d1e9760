shunt_add_library(DEPENDS router/planner sharding/topology)
