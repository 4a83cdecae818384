add_subdirectory(cli)
add_subdirectory(data)
add_subdirectory(pictures)
add_subdirectory(train)
