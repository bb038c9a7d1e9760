shunt_add_library(DEPENDS reindex/model LIBRARIES OpenSSL::Crypto)
