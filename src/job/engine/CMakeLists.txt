shunt_add_library(DEPENDS job/journal)
