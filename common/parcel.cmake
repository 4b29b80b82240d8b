# These need only libc and common/{base,buf,error,file,strv,text}.c, so the guest's init links them.
set(PARCEL_SOURCES parcel.c parcel_extract.c parcel_pack.c parcel_path.c)
list(TRANSFORM PARCEL_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
