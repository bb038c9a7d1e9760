shunt_add_library(LIBRARIES CURL::libcurl OpenSSL::Crypto PkgConfig::httplib)
target_link_libraries(shunt_base PUBLIC nlohmann_json::nlohmann_json Threads::Threads)
